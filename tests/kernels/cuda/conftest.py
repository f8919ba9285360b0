from conv_explorer.kernels.cuda.availability import status

collect_ignore = ["mocked.py", *([] if status().runs_on else ["running"])]  # each has a process of its own
