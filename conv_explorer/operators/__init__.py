"""The one path from a call to a kernel.

calls           validates a call of a public function, and says which primitive gives its result
tasks           a primitive's call without its operands
host            runs a task on any kind of array, over one small adapter for each:
arrays            NumPy's
tensors           torch's, with `cuda_tensors` for those on a GPU; `autograd` adds the derivatives
device_arrays     CuPy's, and any others with the CUDA array interface
planning        `plan`
private         every private name of torch that these and `autograd` need
"""
