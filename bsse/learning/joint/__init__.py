"""Training all the bits together, by gradient descent on soft codes.

`training` is the driver's loop, and `descent` takes the steps on a worker. It feeds `batches` of
`inputs` through the `network`, and follows the gradient of the `losses`.
"""
