"""Training the two optional networks of Tong et al.: the severity classifier and the detector."""
