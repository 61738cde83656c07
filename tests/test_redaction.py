"""The ways of writing a secret that the redactor knows, and the ordinary text that it must leave alone."""

import pytest

from reprofarm.redaction import Redactor, is_secret, redact, secrets_in

FAKE = "FAKEfake0000FAKEfake"

# In each form, @@ stands for the secret. These need a value that looks random.
FORMS_OF_A_KEY = [
    *("hf_@@", "sk-proj-@@", "ghp_@@", "gsk_@@", r'"one\nhf_@@"', "eyJhbGciOiJI.@@.@@"),
    *("my token is @@", "API key @@", "| api_key | @@ |", "login(token='@@')", "令牌：@@", "密钥是@@"),
    *("密码：\n@@", 'docker run -e "MY_SERVICE_KEY=@@"', "https://example.org/?a=1&token=@@&b"),
    *("https://@@@example.org/x.git", "https://example.org/x?sv=1&sig=@@", "got Bearer @@ from"),
    *("访问令牌（token）：@@", "api.login('@@')", "Incorrect API key provided: @@.", "PASSWORD='{@@}'"),
    *("client-key-data: @@", "API_KEY_PROD=@@", 'LITELLM_SALT_KEY="@@"'),
    *("--api-key first1key @@ --port 1", "--api-key\n  @@", "aws configure set aws_secret_access_key @@"),
    "-----BEGIN FAKE PRIVATE KEY-----\n@@\n@@\n-----END",
    "-----BEGIN FAKE PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n@@\n-----END",
    r'"-----BEGIN PRIVATE KEY-----\n@@\n@@',
]
# These announce a secret so surely that a plain word is taken for one too.
FORMS_OF_ANY_SECRET = [
    *("vllm serve /m --api-key @@ -tp 2", "--hf-token=@@", "--api_key '@@'", "--api-key \\\n  @@", "—api-key @@"),
    *("args:\n  - --api-key\n  - @@", "- '--api-key'\n- \"@@\"", "- --api-key=@@", "[--api-key, @@, --port]"),
    *('["--api-key", "@@"]', "[\n  '--api-key',\n  '@@',\n]", "api_keys:\n  - first\n  - @@", "api_keys: [one, @@]"),
    *("- name: HF_TOKEN\n  value: @@", '{"name": "HF_TOKEN", "value": "@@"}', "password: |\n  @@"),
    *("export HF_TOKEN=@@", "AWS_SECRET_ACCESS_KEY: @@", "ENV HF_TOKEN @@", '$env:HF_TOKEN="@@"', "PGPASSWORD=@@ psql"),
    *('HF_TOKEN=$(echo -n "@@" | base64)', "as user `me` and password `@@`", "Received API Key = @@, so"),
    *("--api-key first @@ --port 1", "--api-key   \n   @@ --port 1", "--api-key=-@@", "- value: @@\n  name: HF_TOKEN"),
    *("--model_args a=b,api_key=@@,n=1", '{"Authorization": "Bearer " + "@@"}', "http_proxy=me:@@@example.org"),
    *("export PASSWORD='$@@'", "HF_TOKEN=${HF_TOKEN:-@@}", "PASSWORD=a&b,@@", "Server=x;Password=@@;"),
    *("OpenAI(api_key='@@')", "Namespace(host=None, api_key=['first', '@@'], port=1)", "{'api_key': ['@@']}"),
    *('api_key: str = "@@"', 'os.getenv("HF_TOKEN", "@@")', 'os.environ["HF_TOKEN"] = "@@"', "apiKey: '@@',"),
    *('"password": "a b @@"', r'"password": "it\"s @@"', r"{\"api_key\": \"@@\"}", "<password>@@</password>"),
    *('add_argument("--api-key", default="@@")', "api_key=SecretStr('@@')", "get(url, auth=('me', '@@'))"),
    *("Authorization: Bearer @@", '-H "authorization: basic @@"', '{"Authorization": "@@"}', "-H 'X-API-Key: @@'"),
    *("(b'authorization', b'Bearer @@')", "Cookie: a=b; session=@@", "curl -u me:@@ x", "curl x \\\n --user 'me:@@'"),
    *("https://me:@@@example.org/x", "https://me:a@b@@@example.org/x", "redis://:@@@example.org"),
    *("password: 'it''s @@'", "swanlab login -k @@", "client.login('admin', '@@')"),
    *("docker login -u me -p @@", "echo @@ | docker login -u me --password-stdin", "sshpass -p '@@' ssh"),
    *("密码：@@，用户名：me", "API密钥＝“@@”", "api_key：@@", "**Password:** @@", "machine x login me password @@"),
]
ORDINARY = [
    "--max-tokens 512 --max-num-batched-tokens 8192 --tokenizer /m max_tokens=5 TOKENIZERS_PARALLELISM=false",
    "eos_token='</s>', api_key=None, hf_token=True, hf_overrides={}, hf_transfer==0.1.9, hf_hub_download(x)",
    "print_info: BOS token = 151646; KeyError: 'key'; Unexpected token: <; the password is wrong",
    "-e HF_TOKEN=$HF_TOKEN OpenAI(api_key=openai_api_key) api_key=os.getenv('K')",
    'HF_TOKEN="$HF_TOKEN" --api-key "${KEY}" PASSWORD=$(cat f) HF_TOKEN: ${{ secrets.HF }} --api-key $key',
    '-H "Authorization: Bearer $KEY" {"Authorization": f"Bearer {key}"} {"Authorization": "Bearer " + key}',
    "https://${USER}:${TOKEN}@example.org ssh://lab@dcu-1 http://host:8000/a@b git+https://x.org/f.git@abc1234",
    "use the --api-key flag; [--api-key API_KEY] --api-key --port 1 --api-key <your key> api_key='EMPTY'",
    "cache_key=9f86d081884c7d659a2feaa0c55ad015 key=9f86d081884c7d65 sha256:9f86d081884c7d659a2feaa0c55ad015",
    "key='model.layers.10.mlp.weight' key: Qwen2ForCausalLM tiktoken: 0.7.0 IMAGE_TOKEN='<image>' FOO_TOKEN=151643",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/a.json --ssl-keyfile /k.pem private_key=./id.pem PWD=/home/x",
    'pw = input("Password: ")\nlogin(password=pw)\nconfig = {"api_key": pw}\napi_key = args.key',
    "secretKeyRef:\n  name: hf-token-secret\n  key: token\nInvalid password: please try again",
    'MASTER_KEY="sk-$(openssl rand -hex 32)"; echo "${MASTER_KEY:0:6}" "$HF_TOKEN" | base64; api_key="hf_..."',
    "the `--api-key` check; password: bool; EXPIRED_TOKEN = 'expired_token'; client_secret=constants.CLIENT_SECRET",
    "secret_key=hashlib.sha256(b).hexdigest() API_KEY_FILE=keys2024/k1 ssh://687fb701029421ae@example.org",
    "docker run -p 8000:8000 -u 1000:1000 disk-usage-of-2024-runs 密码错误，输出令牌：512",
]


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        *((form, FAKE) for form in FORMS_OF_A_KEY + FORMS_OF_ANY_SECRET),
        *((form, "swordfish") for form in FORMS_OF_ANY_SECRET),
    ],
)
def test_a_secret_is_removed_and_lines_keep_their_numbers(form, secret):
    redacted = redact(secret.join(form.replace("@@@", "\0@").replace("@@", "\0").split("\0")))
    assert secret not in redacted
    assert redacted.count("\n") == form.count("\n")
    assert redact(redacted) == redacted


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_only_the_secret_goes():
    assert redact(f"serve --api-key {FAKE} Qwen/Qwen3-8B") == "serve --api-key REDACTED Qwen/Qwen3-8B"
    assert redact(f"serve --api-key {FAKE} gpt2 --port 1") == "serve --api-key REDACTED gpt2 --port 1"
    assert redact(f"f(api_key='{FAKE}', n=1)") == "f(api_key='REDACTED', n=1)"
    assert redact(f"/x?token={FAKE}&n=1") == "/x?token=REDACTED&n=1"
    assert redact(f"PASSWORD={FAKE * 50};ls") == "PASSWORD=REDACTED;ls"


def test_a_key_that_is_labelled_once_goes_wherever_it_is_repeated():
    assert FAKE not in redact(f"--api-key {FAKE}\nValueError: {FAKE} was refused")


def test_a_known_value_goes_in_each_spelling_but_a_word_stays_in_paths():
    redactor = Redactor(["p@ss wörd", "postgres", "test"])
    assert redactor.text(r"p@ss wörd, p%40ss%20w%C3%B6rd, p@ss w\u00f6rd") == "REDACTED, REDACTED, REDACTED"
    assert redactor.text("test 'postgres' in /var/postgres/x") == "test 'REDACTED' in /var/postgres/x"


def test_data_is_redacted_by_its_keys_too():
    data = {"env": {"HF_TOKEN": ["old", None], "SORT_KEY": "name"}, "scenario": "postgres", "runs": 3}
    redacted = {"env": {"HF_TOKEN": ["REDACTED", None], "SORT_KEY": "name"}, "scenario": "postgres", "runs": 3}
    assert Redactor(["postgres"]).data(data) == redacted


def test_the_secrets_of_variables_and_commands_are_their_values():
    settings = [{"MIRROR": "https://me:in-a-url@example.org", "MAX_TOKEN": "512"}, "serve /m --api-key key-1 key-2"]
    assert secrets_in(settings) == {"in-a-url", "key-1", "key-2"}
    assert [is_secret("HF_TOKEN", value) for value in ("a", "$HF_TOKEN", "", None)] == [True, False, False, False]
