"""The report as one HTML file. Each module is a pure function of plain data."""
