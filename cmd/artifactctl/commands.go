package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/completion"
)

// commands lists every command, in the order of the help. Each has its own file.
func commands() []*cli.Command {
	return []*cli.Command{
		wrapCommand(),
		loadCommand(),
		runCommand(),
		pullCommand(),
		tagCommand(),
		untagCommand(),
		historyCommand(),
		rollbackCommand(),
		rmCommand(),
		resetCommand(),
		invalidateCommand(),
		strategyCommand(),
		lsCommand(),
		showCommand(),
		explainCommand(),
		exportCommand(),
		planCommand(),
		statusCommand(),
		duCommand(),
		quotaCommand(),
		objectsCommand(),
		clusterCommand(),
		tokenCommand(),
		keyCommand(),
		signCommand(),
		auditCommand(),
		purgeCommand(),
		backupCommand(),
		restoreCommand(),
		verifyCommand(),
		gcCommand(),
		gocacheprogCommand(),
		wrappedGoCacheCommand(),
		completion.Command(usagef),
	}
}
