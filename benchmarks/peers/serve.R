# Prepares one job, and then answers lines of input: "SEED CORES" runs it, "result" sends its result.

say <- function(kind, text = "") {
  cat("\n", kind, " ", gsub("\n", " ", text), "\n", sep = "")
  flush(stdout())
}

need <- function(package) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
    say("missing", paste("R lacks", package))
    quit()
  }
}

serve <- function(jobs, name, csv, options) {
  need("jsonlite")
  source(jobs)
  RNGkind("L'Ecuyer-CMRG") # forked processes then get streams of their own
  run <- do.call(name, c(list(read.csv(csv)), fromJSON(options)))
  input <- file("stdin", "r")
  say("reply")
  while (length(line <- readLines(input, 1))) {
    if (line == "result") {
      say("reply", toJSON(result, digits = NA, auto_unbox = TRUE, na = "null"))
    } else {
      numbers <- as.integer(strsplit(line, " ")[[1]])
      set.seed(numbers[1])
      result <- run(numbers[2])
      say("reply")
    }
  }
}

tryCatch(
  do.call(serve, as.list(commandArgs(trailingOnly = TRUE))),
  error = function(error) say("error", conditionMessage(error))
)
