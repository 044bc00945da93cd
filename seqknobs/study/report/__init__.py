"""A study's page, with the paper's tables and figures."""
