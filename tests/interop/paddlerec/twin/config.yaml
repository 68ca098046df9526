runner:
  model: deepfm
  train_data_dir: rows.txt
  model_init_path: twin/start.safetensors
  train_batch_size: 4
  epochs: 4
hyper_parameters:
  optimizer: {learning_rate: 0.01}
  sparse_inputs_slots: 4
  dense_input_dim: 2
  sparse_feature_number: 24
  sparse_feature_dim: 3
  fc_sizes: [5]
