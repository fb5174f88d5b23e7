//! JoinConfigs. The end-to-end tests give their data to a real kubeadm.

mod data;
mod tokens;
