"""What the explorer shows, as data: a case, its results by independent routes, and sheets to draw.

Nothing here draws. `figures` and `widgets` each turn the same `Sheet` into a picture.
"""
