mod cloning;
mod membership;
mod replacement;
mod rollouts;
mod scaling;
mod stale;
mod status;
