"""A model in the form that another runtime loads, checked in that runtime."""
