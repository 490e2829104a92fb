# YOLOv3 and YOLOv4.
task: object detection
size: 416
resize: stretch
mean: 0
std: 255
networks:
  - names: [tiny_yolov3]
    resize: fit
    pad: 114
    zoo_samples: 4000
  - names: [tiny_yolov4]
    resize: fit
    pad: 114
    zoo_folds: true
    zoo_samples: 4000
  - names: [tiny_yolov4_license_plates]
    resize: fit
    pad: 114
  - names: [tiny_yolov4_license_plates_yuy2]
    resize: fit
    pad: 114
    on_chip:
      - yuv_to_rgb1 = input_conversion(yuv_to_rgb)
      - unpack1 = input_conversion(yuy2_to_hailo_yuv, emulator_support=True)
  - names: [yolov3]
    size: 608
    kernel: gluon
    zoo_samples: 8192
  - names: [yolov3_416]
    kernel: gluon
    zoo_samples: 4000
  - names: [yolov3_gluon]
    size: 608
    kernel: gluon
    mean: [123.675, 116.28, 103.53]
    std: [58.395, 57.12, 57.375]
    zoo_samples: 4000
  - names: [yolov3_gluon_416]
    kernel: gluon
    mean: [123.675, 116.28, 103.53]
    std: [58.395, 57.12, 57.375]
  - names: [yolov4_leaky]
    size: 512
    zoo_samples: 4000
