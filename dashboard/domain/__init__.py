"""This package holds plain records and arithmetic. It uses neither Django nor I/O."""
