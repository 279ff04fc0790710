"""This package has the buttons, forms and pages of actions."""
