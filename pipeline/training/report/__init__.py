"""`report.html`: one page about a run, with no script and nothing to fetch."""

from pipeline.training.report.page import report_page
