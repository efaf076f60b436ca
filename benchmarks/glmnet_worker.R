# Time glmnet in this process. benchmarks/measure.py describes the folder that it is given.
suppressMessages({library(glmnet); library(doMC); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
job <- fromJSON("job.json")
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
folds <- numbers("folds") + 1
ratios <- numbers("l1_ratios")
lambdas <- matrix(numbers("lambdas"), nrow = length(ratios), byrow = TRUE)
if (job$jobs > 1) registerDoMC(job$jobs)

# glmnet divides the ridge term by sd(y). This mix and grid undo that.
spread <- sqrt(mean((y - mean(y))^2))
each_mix <- function(solver, ...) lapply(seq_along(ratios), function(a) {
  total <- ratios[a] + (1 - ratios[a]) * spread
  solver(X, y, alpha = ratios[a] / total, lambda = lambdas[a, ] * total, control = list(thresh = job$tol), ...)
})
action <- switch(job$action,
  paths = function() each_mix(glmnet),
  cross_validate = function() each_mix(cv.glmnet, foldid = folds, parallel = job$jobs > 1)
)

memory_mb <- function(field) {
  if (!file.exists("/proc/self/status")) return(NA)
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}
invisible(gc())
before <- memory_mb("VmRSS")
times <- c()
while (!length(times) || (job$seconds > 0 && (length(times) < 2 || sum(times[-1]) < job$seconds))) {
  start <- Sys.time()
  result <- action()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
write_json(list(times = I(times), peak_mb = memory_mb("VmHWM") - before), "result.json",
           auto_unbox = TRUE, digits = NA, na = "null")
if (job$seconds == 0) writeBin(unlist(lapply(result, function(fit) as.vector(fit$beta))), "coef")
