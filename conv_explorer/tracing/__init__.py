"""torch's own dispatch and derivative table, as data. Everything is read from the installed torch.

tables        derivatives.yaml and native_functions.yaml, parsed
formulas      what the words in a formula mean
names         from a name or a function to an operator or a node
derivatives   everything known about one backward
usage         how Python calls an operator that is itself a backward
examples      running an operator on made-up arguments, to see what it turns into
calling       running a function and its backward without touching the caller's state
profiling     the tree of operators that a call runs
backends      the convolution backends, and which one torch chooses
nodes         the autograd graph behind a tensor
sources       places in torch's repository
private       every private name of torch that the others need
"""
