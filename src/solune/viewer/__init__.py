"""A self-contained HTML page for inspecting flow.

`job.write_view` is the entry point. `selection` reads pairs from one of the `sources`, as many as `decimation` allows.
`encoding` converts each pair to Base64, and `page` writes it with the HTML, CSS and JavaScript in `static/`.
"""

from solune.viewer.job import ViewSummary, write_view

__all__ = ["ViewSummary", "write_view"]
