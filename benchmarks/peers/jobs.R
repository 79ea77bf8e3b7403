# R's side of each case. A job prepares what it can, and returns the function of `cores` to time.

design <- function(data) cbind(1, as.matrix(data[names(data) != "y"]))

resampled <- function(rows, refit, count) {
  need("boot")
  function(cores) boot(seq_len(rows), refit, count, parallel = "multicore", ncpus = cores)$t
}

boot_lm <- function(data, count) {
  X <- design(data)
  y <- data$y
  resampled(nrow(X), function(all, i) .lm.fit(X[i, ], y[i])$coefficients, count)
}

boot_glm <- function(data, count, kind) {
  X <- design(data)
  y <- data$y
  family <- if (kind == "logistic") binomial() else poisson()
  fit <- glm.fit(X, y, family = family)
  # A last step of 0.03 SE changes the deviance by 1e-3, and leaves an error below 1e-3 SE.
  control <- list(epsilon = 1e-3 / fit$deviance)
  resampled(nrow(X), function(all, i) {
    glm.fit(X[i, ], y[i], start = fit$coefficients, family = family, control = control)$coefficients
  }, count)
}

fit_lmer <- function(data, formula) {
  lmer(as.formula(formula), data, REML = FALSE, control = lmerControl(calc.derivs = FALSE))
}

of_lmer <- function(fit) unname(c(fixef(fit), sigma(fit)))

mle_lmer <- function(data, formula) {
  need("lme4")
  function(cores) {
    fit <- fit_lmer(data, formula)
    list(estimate = of_lmer(fit), loglik = as.numeric(logLik(fit)))
  }
}

boot_lmer <- function(data, count, formula) {
  need("lme4")
  fit <- fit_lmer(data, formula)
  function(cores) unname(bootMer(fit, of_lmer, count, parallel = "multicore", ncpus = cores)$t)
}

# Within 1e-3 SE of its maximum the log-likelihood is 5e-7 short, and a step of EM gains half that.
em_control <- function(loglik) emControl(tol = 2.5e-7 / abs(loglik))

fit_mclust <- function(y) {
  Mclust(y, G = 2, modelNames = "V", control = em_control(4 * length(y)), verbose = FALSE)
}

of_mclust <- function(fit) with(fit$parameters, {
  up <- order(mean)
  unname(c(mean[up], variance$sigmasq[up], pro[up]))
})

mle_mclust <- function(data) {
  need("mclust")
  function(cores) {
    fit <- fit_mclust(data$waiting)
    list(estimate = of_mclust(fit), loglik = fit$loglik)
  }
}

boot_mclust <- function(data, count) {
  need("mclust")
  y <- data$waiting
  fit <- fit_mclust(y)
  control <- em_control(fit$loglik)
  resampled(length(y), function(all, i) of_mclust(meV(y[i], fit$z[i, ], control = control)), count)
}

# Four chains. Their time leaves out compiling, and is taken to be shared evenly among the cores.
jags_chains <- function(text, data, inits, variables, draws) {
  function(cores) {
    chains <- parallel::mclapply(sample.int(1e9, 4), function(seed) {
      inits <- c(inits, .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed)
      model <- jags.model(textConnection(text), data, inits, n.adapt = 0, quiet = TRUE)
      began <- Sys.time()
      update(model, draws / 4, progress.bar = "none")
      samples <- coda.samples(model, variables, draws, progress.bar = "none")[[1]]
      list(draws = unname(as.matrix(samples)), seconds = as.numeric(Sys.time() - began, "secs"))
    }, mc.cores = cores)
    seconds <- sum(sapply(chains, `[[`, "seconds")) / min(cores, 4)
    list(draws = lapply(chains, `[[`, "draws"), seconds = seconds)
  }
}

jags_regression <- function(data, draws, response, sd, a, b) {
  need("rjags")
  load.module("glm", quiet = TRUE) # draws the coefficients as one block
  names(data)[names(data) == response] <- "y"
  text <- "model {
    for (i in 1:length(y)) { y[i] ~ dnorm(inprod(X[i, ], beta), precision) }
    for (j in 1:p) { beta[j] ~ dnorm(0, 1 / sd^2) }
    precision ~ dgamma(a, b)
    variance <- 1 / precision
  }"
  X <- design(data)
  known <- list(y = data$y, X = X, p = ncol(X), sd = sd, a = a, b = b)
  jags_chains(text, known, list(precision = 1 / var(data$y)), c("beta", "variance"), draws)
}

jags_mixture <- function(data, draws, centre, sd, a, b) {
  need("rjags")
  text <- "model {
    for (i in 1:length(y)) {
      z[i] ~ dcat(weight)
      y[i] ~ dnorm(mean[z[i]], precision[z[i]])
    }
    for (k in 1:2) {
      mean[k] ~ dnorm(centre, 1 / sd^2)
      precision[k] ~ dgamma(a, b)
      variance[k] <- 1 / precision[k]
    }
    weight ~ ddirch(c(1, 1))
  }"
  y <- data$waiting
  inits <- list(z = 1 + (y > mean(y)), mean = unname(quantile(y, c(0.25, 0.75))))
  known <- list(y = y, centre = centre, sd = sd, a = a, b = b)
  jags_chains(text, known, inits, c("mean", "variance", "weight"), draws)
}
