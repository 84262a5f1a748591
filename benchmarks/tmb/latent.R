# Rscript latent.R FOLDER MODEL LATENTS TASK
# Reads the data from FOLDER. The task "sweep" takes the value and gradient at each row of thetas,
# and "fit" maximises from start. Writes the values, the times, and the peak memory in kB.
library(TMB)
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
if (!file.exists(dynlib("latent"))) {
  seconds <- system.time(compile("latent.cpp", flags = "-O3", framework = "TMBad"))[["elapsed"]]
  writeLines(format(seconds), "compilation.txt")
}
dyn.load(dynlib("latent"))

read <- function(name) scan(paste0(name, ".txt"), quiet = TRUE)
data <- c(model = as.integer(arguments[2]), sapply(c("y", "x", "first", "second"), read, simplify = FALSE))
build <- function(...) {
  parameters <- list(theta = read("start"), u = numeric(as.integer(arguments[3])))
  MakeADFun(data, parameters, random = "u", DLL = "latent", silent = TRUE, ...)
}

if (arguments[4] == "sweep") {
  model <- build(random.start = expression(last.par[random]))  # the mode at the last theta
  thetas <- as.matrix(read.table("thetas.txt"))
  prepare <- function() NULL
  work <- function() -apply(thetas, 1, function(theta) c(model$fn(theta), model$gr(theta)))
} else {
  # A new object forgets the last fit. Its tapes are made by the first gradient, which is not timed.
  prepare <- function() {
    model <<- build()
    model$gr(model$par)
  }
  work <- function() {
    best <- nlminb(model$par, model$fn, model$gr)
    report <- sdreport(model)
    c(-best$objective, best$par, sqrt(diag(report$cov.fixed)))
  }
}

seconds <- c()
while (length(seconds) < 2 || (sum(seconds) < 1.5 && length(seconds) < 9)) {
  prepare()
  start <- Sys.time()
  values <- work()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
writeLines(format(c(values), digits = 17), "values.txt")
writeLines(format(seconds[-1]), "seconds.txt")
writeLines(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)), "memory.txt")
