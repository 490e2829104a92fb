# EfficientNet.
task: classification
size: 300
resize: square_crop
mean: 127
std: 128
networks:
  - names: [efficientnet_l, efficientnet_lite4]
  - names: [efficientnet_lite0]
    size: 224
  - names: [efficientnet_lite1, efficientnet_m]
    size: 240
  - names: [efficientnet_lite2]
    size: 260
  - names: [efficientnet_lite3]
    size: 280
  - names: [efficientnet_s]
    size: 224
    normalize: host
