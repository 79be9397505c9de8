"""Whatever goes wrong in a request becomes a plain page."""

from gpu_metrics.web import pages
from gpu_metrics.web.pages import Trouble


def trouble_page(trouble: Trouble) -> tuple[str, int]:
    return pages.page("web_trouble.html.j2", trouble=trouble), trouble.status
