from conv_explorer.kernels.cuda.availability import status

collect_ignore = [] if status().runs_on else ["running"]
