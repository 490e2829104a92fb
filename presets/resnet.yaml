# ResNet and other convolutional classifiers.
task: classification
size: 224
resize: crop
short_side: 256
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
networks:
  - names: [hardnet39ds, hardnet68, regnetx_1.6gf, regnetx_800mf, resnet_v1_18, resnet_v1_34, resnext26_32x4d,
            resnext50_32x4d, squeezenet_v1.1]
  - names: [repghost_1_0x, repghost_2_0x, repvgg_a1, repvgg_a2]
    kernel: bilinear_aa
  - names: [resnet_v1_50]
    mean: [123.68, 116.78, 103.94]
    std: 1
