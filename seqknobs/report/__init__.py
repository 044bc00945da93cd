"""Reports. `tables`, `formats`, `figures` and `page` serve any report, and the other modules an evaluation's."""

from seqknobs.report.evaluation import write_report
from seqknobs.report.formats import csv_text
from seqknobs.report.metric_tables import summary

__all__ = ["csv_text", "summary", "write_report"]
