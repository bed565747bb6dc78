"""Finds a request's plan in this process or in the cache, and plans only if it is in neither."""

import pickle
import weakref
from dataclasses import replace
from functools import lru_cache

from schedopt.cache.store import Store
from schedopt.streaming.passes import StreamPlan
from schedopt.streaming.request import StreamRequest

_KEPT_PLANS = 16
_seconds_run: "weakref.WeakKeyDictionary[StreamPlan, float]" = weakref.WeakKeyDictionary()


def plan_of(request: StreamRequest) -> StreamPlan:
    """A short job is not worth a search, until this process has spent as long running it as the search would take."""
    plan = _kept(request)
    if 0 < sum(item.search_seconds for item in plan.passes) < _seconds_run.get(plan, 0):
        return _kept(replace(request, is_thorough=True))
    return plan


def note_run(plan: StreamPlan, seconds: float) -> None:
    _seconds_run[plan] = _seconds_run.get(plan, 0) + seconds


@lru_cache(_KEPT_PLANS)
def _kept(request: StreamRequest) -> StreamPlan:
    store, key = Store(request.cache), request.key
    if (data := store.read(key)) is not None:
        kept: StreamPlan = pickle.loads(data)  # The folder is private, and holds machine code anyway.
        return kept
    from schedopt.streaming.planner import plan_stream

    store.write(key, pickle.dumps(plan := plan_stream(request)))
    return plan
