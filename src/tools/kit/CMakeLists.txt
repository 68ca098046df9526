scoria_library(kit scoria_doctor)

# The PyTorch port travels with a kit, for the machines that have torch.
foreach(file peers reference_gpt torch_gpt)
  scoria_share(bench/${file}.py)
endforeach()
scoria_share(templates/kit-run.sh)
