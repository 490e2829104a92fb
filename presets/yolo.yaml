# YOLOv6, v7, v9, v10, v12 and YOLO26.
task: object detection
size: 640
resize: letterbox
pad: 114
mean: 0
std: 255
networks:
  - names: [yolo26m, yolo26n, yolo26s, yolov10b, yolov10n, yolov10s, yolov10x, yolov12n, yolov7, yolov7_tiny,
            yolov7x, yolov9c]
  - names: [yolov6n]
    centred: false
    zoo_folds: true
    zoo_samples: 4000
  - names: [yolov6n_0.2.1, yolov6n_0.2.1_nms_core]
    zoo_folds: true
  - names: [yolov7e6]
    size: 1280
