//! Tests of JoinConfigs. The end-to-end tests also pass the bootstrap data to a real kubeadm.

mod data;
mod tokens;
