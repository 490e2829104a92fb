# YOLOv8 and FastSAM.
name: yolov8
task: object detection
size: 640
resize: letterbox
pad: 114
mean: 0
std: 255
networks:
  - names: [yolov8l, yolov8m, yolov8n, yolov8s, yolov8s_bbox_decoding_only, yolov8x]
  - names: [fast_sam_s]
    task: zero-shot instance segmentation
  - names: [yolov8l_seg, yolov8x_seg]
    task: instance segmentation
    zoo: false
  - names: [yolov8m_pose, yolov8s_pose]
    task: pose estimation
  - names: [yolov8m_seg, yolov8n_seg, yolov8s_seg]
    task: instance segmentation
  - names: [yolov8n_pose, yolov8l_pose, yolov8x_pose]
    task: pose estimation
    zoo: false
