# Rscript marginal.R FOLDER FAMILY REPEATS
# Reads X, y and at from FOLDER. Writes the log marginal at each point and the time of each sweep.
library(TMB)
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
if (!file.exists(dynlib("regression"))) compile("regression.cpp", flags = "-O3", framework = "TMBad")
dyn.load(dynlib("regression"))

X <- as.matrix(read.table("X.txt"))
at <- scan("at.txt", quiet = TRUE)
model <- MakeADFun(
  list(family = as.integer(arguments[2]), X = X, y = scan("y.txt", quiet = TRUE)),
  list(kept = 0, rest = rep(0, ncol(X) - 1)),
  random = "rest", DLL = "regression", silent = TRUE,
  random.start = expression(last.par[random])  # each point starts at its neighbour's mode
)
sweep <- function() vapply(at, function(point) -model$fn(point), numeric(1))

values <- sweep()
seconds <- replicate(as.integer(arguments[3]), system.time(sweep())[["elapsed"]])
writeLines(format(values, digits = 17), "values.txt")
writeLines(format(seconds), "seconds.txt")
