"""What a bisection walks along: labelled points, oldest first, each a change to the setup."""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.quantities import parse_moment
from reprofarm.scenario.schema import Change, Setup
from reprofarm.scenario.values import parse_image
from reprofarm.studies.search.session import Variant
from reprofarm.text import read_text
from reprofarm.value import Value

MAX_LIST_BYTES = 2**20
MAX_DAYS = 20 * 366
DAYS_BACK = 5 * 366  # how far a search with no older end may go
_END_OF_DAY = time(23, 59, 59, tzinfo=UTC)


class Ends(Value, frozen=True):
    """As the user wrote them."""

    good: str | None = None
    bad: str | None = None

    def given(self) -> dict[str, str]:
        """By flag."""
        return {flag: end for flag, end in (("--good", self.good), ("--bad", self.bad)) if end is not None}


class Axis(Value, frozen=True):
    subject: str  # a package's name, "images" or "dates"
    labels: tuple[str, ...]
    variant: Callable[[int], Variant]
    good: int | None
    bad: int | None  # the given end, else the scenario's own point, where the axis has it
    left_out: dict[str, str] = {}  # label -> why it is not tried
    describe: Callable[[int], str] | None = None  # more of a point than its label


def read_image_list(path: Path) -> tuple[str, ...]:
    """One image a line, oldest first."""
    images: list[str] = []
    for number, line in enumerate(read_text(path, MAX_LIST_BYTES, "list of images").splitlines(), 1):
        try:
            if written := line.partition("#")[0].strip():
                images.append(parse_image(written))
        except BadInput as error:
            raise BadInput(error.problem, file=path, line=number) from None
        if written and images[-1] in images[:-1]:
            raise BadInput(f"{quoted(written)} is listed twice; keep one", file=path, line=number)
    if len(images) < 2:
        raise BadInput("list at least two images, one a line, oldest first", file=path)
    return tuple(images)


def image_axis(images: tuple[str, ...], setup: Setup, ends: Ends) -> Axis:
    for flag, end in ends.given().items():
        if end not in images:
            raise BadInput(f"{flag}: {quoted(end)} is not in the list of images; {suggestion(end, images)}")
    places = {image: place for place, image in enumerate(images)}
    good, bad = places.get(ends.good or ""), places.get(ends.bad or setup.image)
    return Axis("images", images, lambda place: Variant(images[place], Change(image=images[place])), good, bad)


def parse_dates(ends: Ends) -> dict[str, datetime]:
    moments = {}
    for flag, end in ends.given().items():
        try:
            moments[flag] = parse_moment(end)
        except BadInput as error:
            raise BadInput(f"{flag}: {error}") from None
    return moments


def date_axis(given: dict[str, datetime], setup: Setup, now: datetime) -> Axis:
    """The end of each UTC day, and the ends themselves, which may be times."""
    today = datetime.combine(now.date(), _END_OF_DAY)
    good, bad = given.get("--good"), given.get("--bad") or setup.as_of or today
    first, last = (bad - timedelta(DAYS_BACK), max(today, bad)) if good is None else sorted((good, bad))
    if (span := (last.date() - first.date()).days) > MAX_DAYS:
        raise BadInput(f"{first:%Y-%m-%d} to {last:%Y-%m-%d} is over 20 years; give a nearer --good or --bad")
    days = (datetime.combine(first.date() + timedelta(day), _END_OF_DAY) for day in range(span))
    moments = sorted({*days, first, bad, last})
    labels = tuple(f"{moment:%Y-%m-%dT%H:%M:%SZ}".removesuffix("T23:59:59Z") for moment in moments)

    def variant(place: int) -> Variant:
        return Variant(labels[place], None if moments[place] == setup.as_of else Change(as_of=moments[place]))

    return Axis("dates", labels, variant, moments.index(good) if good else None, moments.index(bad))
