"""Calls that wait in the database until their device comes to fetch them."""
