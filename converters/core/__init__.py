"""What every converter uses: notes, the output folder, and writing a spec with its weights."""
