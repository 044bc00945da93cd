"""One encoder-decoder for training, scoring and generation.

Shapes: B batch, C contexts, R decoder rows, G rows of one context, S source positions, T target positions,
D width, H heads, d width of a head, V vocabulary. Masks are added to attention's scores.
"""
