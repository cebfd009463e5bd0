"""The DatadogSLO stages. `definition` puts them in order."""
