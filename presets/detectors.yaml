# SSD, EfficientDet, CenterNet and DETR.
task: object detection
size: 512
resize: stretch
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
networks:
  - names: [centernet_resnet_v1_18_postprocess]
    resize: fit_centre
    zoo_samples: 2048
  - names: [centernet_resnet_v1_50_postprocess]
    resize: fit_centre
    zoo_samples: 4000
  - names: [detr_resnet_v1_18_bn]
    size: 800
  - names: [efficientdet_lite0]
    size: 320
    resize: fit
    pad: 127
    mean: 127
    std: 128
  - names: [efficientdet_lite1]
    size: 384
    resize: fit
    pad: 127
    mean: 127
    std: 128
  - names: [efficientdet_lite2]
    size: 448
    resize: fit
    pad: 127
    mean: 127
    std: 128
  - names: [ssd_mobilenet_v1, ssd_mobilenet_v2]
    size: 300
    mean: 127.5
    std: 127.5
