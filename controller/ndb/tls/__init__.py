"""A cluster's certificates: how they are made, checked and stored, and in which rounds the pods take them."""
