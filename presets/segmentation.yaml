# Semantic segmentation and YOLACT.
task: semantic segmentation
size: 513
resize: stretch
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
networks:
  - names: [deeplab_v3_mobilenet_v2, deeplab_v3_mobilenet_v2_wo_dilation]
    mean: 127.5
    std: 127.5
  - names: [fcn8_resnet_v1_18, stdc1]
    size: 1024x1920
  - names: [segformer_b0_bn]
    size: 512x1024
  - names: [unet_mobilenet_v2]
    size: 256
    mean: 0
    std: 255
    zoo_samples: 2048
  - names: [yolact_regnetx_1.6gf, yolact_regnetx_800mf]
    task: instance segmentation
    size: 512
    mean: [123.68, 116.78, 103.94]
    std: [58.4, 57.12, 57.38]
