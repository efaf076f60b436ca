# Time glmnet in this process. benchmarks/measure.py describes the folder that it is given.
suppressMessages({library(glmnet); library(doMC); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
job <- fromJSON("job.json")
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
about <- fromJSON("problem.json")
folds <- numbers("folds") + 1
n <- length(folds)
X <- if (file.exists("X")) matrix(numbers("X"), nrow = n, byrow = TRUE) else Matrix::sparseMatrix(
  i = numbers("indices"), p = numbers("indptr"), x = numbers("data"), dims = c(n, about$shapes$indptr - 1), index1 = FALSE)
y <- drop(matrix(numbers("y"), nrow = n, byrow = TRUE))
if (about$family == "cox") colnames(y) <- c("time", "status")
ratios <- numbers("l1_ratios")
lambdas <- matrix(numbers("lambdas"), nrow = length(ratios), byrow = TRUE)
if (job$jobs > 1) registerDoMC(job$jobs)

# For squared error, glmnet divides the ridge term by sd(y). This mix and grid undo that.
spread <- if (about$family == "gaussian") sqrt(mean((y - mean(y))^2)) else 1
each_mix <- function(solver, y, ...) lapply(seq_along(ratios), function(a) {
  total <- ratios[a] + (1 - ratios[a]) * spread
  suppressWarnings(solver(X, y, family = about$family, alpha = ratios[a] / total, lambda = lambdas[a, ] * total,
                          cox.ties = "breslow", control = list(thresh = job$tol), ...))
})
responses <- if (about$family == "gaussian" && is.matrix(y)) asplit(y, 2) else list(y)
action <- switch(job$action,
  paths = function() lapply(responses, function(y) each_mix(glmnet, y)),
  cross_validate = function() lapply(responses, function(y) each_mix(cv.glmnet, y, foldid = folds, parallel = job$jobs > 1))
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
if (job$seconds == 0) {
  # Outputs vary fastest. A path that glmnet ended early stays at its last model.
  flat <- function(beta) as.vector(beta[, pmin(seq_len(ncol(lambdas)), ncol(beta))])
  outputs <- function(a) do.call(c, lapply(result, function(fits) if (is.list(fits[[a]]$beta)) fits[[a]]$beta else list(fits[[a]]$beta)))
  writeBin(unlist(lapply(seq_along(ratios), function(a) as.vector(t(sapply(outputs(a), flat))))), "coef")
}
