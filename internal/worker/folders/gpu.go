package folders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/artifactd/artifactd/internal/system/disk"
)

var driverRelease = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\d+\.\d+(\.\d+)?`)
})

// addNVIDIA describes the GPUs by their models, which fix both the architecture and what autotuning picks.
// It reads the driver's files if it can, since nvidia-smi may take seconds.
func addNVIDIA(traits map[string]string, root string) error {
	if hidesAll("CUDA_VISIBLE_DEVICES") {
		return nil
	}
	driver := driverRelease().FindString(field(readText(root, "proc/driver/nvidia/version"), "NVRM version"))
	var models []string
	paths, _ := filepath.Glob(filepath.Join(root, "proc/driver/nvidia/gpus/*/information"))
	for _, path := range paths { // a container sees the host's list, but only its own devices
		if about := readText(path); disk.Exists(filepath.Join(root, "dev/nvidia"+field(about, "Device Minor"))) {
			models = append(models, field(about, "Model"))
		}
	}
	unnamed := func(model string) bool {
		return model == "" || model == "Unknown" || strings.Contains(model, "Graphics Device")
	}
	if driver == "" || len(models) == 0 || slices.ContainsFunc(models, unnamed) {
		listed, err := output("nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader")
		switch {
		case err == nil:
			models = strings.FieldsFunc(listed, func(r rune) bool { return r == '\n' })
		case len(models) > 0 || errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("its GPUs are unknown: nvidia-smi: %w", err)
		}
	}
	addGPUs(traits, "NVIDIA", models, driver, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
	return nil
}

func addAMD(traits map[string]string, root string) {
	if !disk.Exists(filepath.Join(root, "dev/kfd")) || hidesAll("ROCR_VISIBLE_DEVICES") || hidesAll("HIP_VISIBLE_DEVICES") {
		return
	}
	var models []string
	paths, _ := filepath.Glob(filepath.Join(root, "sys/class/kfd/kfd/topology/nodes/*/properties"))
	for _, path := range paths {
		about := readText(path)
		if version := field(about, "gfx_target_version"); version != "" && version != "0" { // 0 is a CPU
			models = append(models, fmt.Sprintf("gfx %s with %s SIMDs", version, field(about, "simd_count")))
		}
	}
	driver := cmp.Or(readText(root, "sys/module/amdgpu/version"), readText(root, "proc/sys/kernel/osrelease"))
	addGPUs(traits, "AMD", models, driver, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
}

func hidesAll(variable string) bool {
	devices, set := os.LookupEnv(variable)
	return set && (devices == "" || strings.HasPrefix(devices, "-"))
}

// addGPUs leaves out how many GPUs there are and which are visible, unless they are of several models.
func addGPUs(traits map[string]string, vendor string, models []string, driver string, selectors ...string) {
	if len(models) == 0 {
		return
	}
	description := models[0]
	if len(slices.Compact(slices.Clone(models))) > 1 {
		description = strings.Join(models, "; ")
		for _, variable := range selectors {
			if value := os.Getenv(variable); value != "" {
				description += "; " + variable + "=" + value
			}
		}
	}
	traits[vendor+" GPU"] = description
	if driver != "" {
		traits[vendor+" driver"] = driver
	}
}
