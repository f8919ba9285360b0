"""Seeing every convolution of a model, however it is spelled: for `intercept`, `survey` and `explore_model`.

spellings    torch's ways to call a convolution, read into one form
watching     the mechanism: which module is running, and the mode that meets its calls
recomputing  carrying that into the second forward of activation checkpointing
hidden       the convolutions that Python never sees
interceptor  the watcher that applies rules, and keeps account
handle       `intercept`, and what it returns
"""
