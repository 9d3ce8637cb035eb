"""The steps that may shorten a request, one in each file. `analytic.schedule.Setting` lists them."""
