"""Draws Lockstep's JSON results as one HTML page and a Markdown summary."""
