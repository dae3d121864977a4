"""A Flower app that trains a digit classifier behind hushsum."""
