"""The experiments of the two papers: Li et al. on temperature, and Tong et al. on diversity."""
