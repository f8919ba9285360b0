"""Every convolution of a user's model, for `survey` and `explore_model`.

running, images  from the user's input to a run that leaves the model as it was
recording, flow  watching its forward and its backward
fields, spans    receptive fields
findings         what is wrong
report, chart    the survey
capture, probes  each layer as a case for the explorer, and the runs that follow one of its cells
widget, picture  the overview, and a cell's field on the input
"""
