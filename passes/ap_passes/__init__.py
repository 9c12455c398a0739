"""Every transformation, a folder per stage. `pipelines` lists them in order."""
