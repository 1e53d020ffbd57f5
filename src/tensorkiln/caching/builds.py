"""Whole builds in the cache."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tensorkiln.base.dtypes import Array
from tensorkiln.caching import store
from tensorkiln.caching.keys import build_key
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.digests import Contents
from tensorkiln.runtime.manifest import Manifest


def built_once(source: Any, options: Mapping[str, Any], build: Callable[[], Bundle]) -> Bundle:
    start = time.perf_counter()
    if not (store.size_limit() and (key := build_key(source, options))):
        return build()
    if not (parts := store.fetch(key)):
        with store.claimed(key):
            if not (parts := store.fetch(key)):
                bundle = build()
                if build_key(source, options) == key:  # No file has changed meanwhile.
                    store.keep(key, list(_parts(bundle)))
                return bundle
    return _bundle(iter(parts), time.perf_counter() - start)


def _parts(bundle: Bundle) -> Iterator[Contents]:
    yield json.dumps([bundle.manifest.to_dict(), list(bundle.files), len(bundle.levels)]).encode()
    yield from (bundle.library, *bundle.files.values())
    yield bundle.weights.data
    for level in bundle.levels:
        yield from _parts(level)


def _bundle(parts: Iterator[Array], seconds: float) -> Bundle:
    described, names, levels = json.loads(next(parts).tobytes())
    described["report"]["stages"] = {"cache": seconds}
    library, files = next(parts).tobytes(), {name: next(parts).tobytes() for name in names}
    own = Bundle(Manifest.from_dict(described), library, files, next(parts))
    return replace(own, levels=tuple(_bundle(parts, seconds) for _ in range(levels)))
