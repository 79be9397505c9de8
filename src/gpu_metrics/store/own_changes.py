"""The change finder, for a user who keeps her own record of what she has seen in her folder."""

import time

from gpu_metrics.store.changes import _CACHED_NS, _TICK_S, ChangeFinder, Seen, _caches_attributes
from gpu_metrics.store.index_files import IndexFolder, empty_manifest
from gpu_metrics.store.layout import UserFolder


class OwnChangeFinder(ChangeFinder):
    """`stamp` and `seen` are from her last Changes. It never opens the index."""

    def __init__(self, user: UserFolder, stamp: list[int], seen: Seen) -> None:
        manifest = empty_manifest()
        manifest["users"][str(user.uid)] = stamp
        super().__init__(IndexFolder(user.store, user.cluster), manifest)
        self._user, self._seen = user, seen

    def begin_remembering(self) -> None:
        """By this host's clock: she cannot write in the store, to learn that of its server."""
        is_cached = _caches_attributes(self._user.path)
        self._settled_before_ns = time.time_ns() - (_CACHED_NS if is_cached else 0)
        time.sleep(_TICK_S)

    def _seen_before(self, user: UserFolder) -> Seen:
        return self._seen
