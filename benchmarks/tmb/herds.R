library(TMB)
compile("benchmarks/tmb/herds.cpp")
dyn.load(dynlib("benchmarks/tmb/herds"))

rows <- as.list(read.csv("examples/data/cbpp.csv"))
start <- list(u = rep(0, 15), beta = rep(0, 4), log_sd = 0)
model <- MakeADFun(rows, start, random = "u", DLL = "herds", silent = TRUE)
fit <- nlminb(model$par, model$fn, model$gr)
print(c(-fit$objective, summary(sdreport(model), "report")))
