"""The pages on a simulated centre, whose running jobs go on while they are looked at."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from flask import Flask

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.simulation.readings import simulated_gpu
from gpu_metrics.finish.simulation.visitor import Visitor
from gpu_metrics.query.simulated import simulated_site
from gpu_metrics.schedulers.simulated.queue import in_place_of_all_schedulers
from gpu_metrics.web.app import create_app
from gpu_metrics.web.pages import Viewer


@contextmanager
def simulated_pages() -> Iterator[Callable[..., Flask]]:
    """What makes the app, with `create_app`'s keywords. Its store is deleted afterwards."""
    with simulated_site() as (settings, _), in_place_of_all_schedulers():
        visitor = Visitor(settings)

        def current_settings() -> Settings:
            """Each request asks once, in its turn, so time passes without a thread."""
            # It would keep the figures of every moment.
            simulated_gpu.cache_clear()
            visitor.catch_up()
            return settings

        viewer = Viewer(visitor.uid, visitor.name)
        yield partial(create_app, current_settings, is_simulated=True, viewer=viewer)
