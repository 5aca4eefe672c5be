"""`bsse api`: an index's verbs over HTTP, and a web page for searching, labelling and review.

Start at `run.serve`. It follows the index (`live_index`), builds the routes (`app`), and listens
in one process or in several (`workers`).
"""
