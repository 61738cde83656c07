"""What `gc` removed, or would remove, on the terminal."""

from reprofarm.admin.gc import GcResult, Store
from reprofarm.files import human_size
from reprofarm.views.terminal import field, say, table

MAX_NAMED = 10


def show_gc_result(collected: GcResult) -> None:
    verb = "would free" if collected.preview else "freed"
    say(f"gc {verb} {human_size(collected.freed)}" + (". Nothing was removed." if collected.preview else ""))
    stores = [store for store in collected.stores if store.size or store.kind != "drafts"]
    table(("", "runner", "size", "budget", verb, ""), map(_row, stores))
    for store in stores:
        more = len(store.removed) - MAX_NAMED
        field(store.kind, *store.removed[:MAX_NAMED], more > 0 and f"and {more} more")
    field("problem", *collected.problems)


def _row(store: Store) -> tuple[str, ...]:
    remark = "the rest is in use" if store.size - store.freed > store.budget else ""
    sizes = (human_size(size) for size in (store.size, store.budget, store.freed))
    return store.kind, store.runner or "", *sizes, "a build is using it" if store.is_busy else remark
